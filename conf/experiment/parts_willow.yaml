# @package _global_
# Parts on the official willow files.
defaults:
  - parts_folder
  - override /data: willow
