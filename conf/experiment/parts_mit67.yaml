# @package _global_
# Parts on the official mit67 files.
defaults:
  - parts_folder
  - override /data: mit67
