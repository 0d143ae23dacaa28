# @package model.discovery.solver
_target_: deepperm.assignment.Hungarian
