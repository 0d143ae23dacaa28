# @package model.discovery.solver
_target_: deepperm.assignment.IPFP
steps: 30
