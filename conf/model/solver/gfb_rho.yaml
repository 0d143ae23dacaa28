# @package model.discovery.solver
_target_: deepperm.assignment.GFB
rho: 0.001
lipschitz: 3.0
steps: ${oc.select:paper.gfb_steps,300}
