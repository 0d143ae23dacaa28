# @package model.discovery.solver
_target_: deepperm.assignment.GFB
rho: 0.001
lipschitz: 0.1
steps: 100
