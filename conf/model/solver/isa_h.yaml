# @package model.discovery.solver
_target_: deepperm.assignment.ISA
beta: 2.0
growth: 1.5
stages: 3
harden: true
