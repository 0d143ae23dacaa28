app_name: deepperm
header: ""
footer: ""
template: |
  Settings, given as KEY=VALUE (??? is required):

  $CONFIG
