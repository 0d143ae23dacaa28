# As `stored`, with the default cut at stride 16, which small objects need.
defaults:
  - stored

default:
  stage: -2
