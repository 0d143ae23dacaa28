# @package _global_
# Parts on the official Stanford40 files.
defaults:
  - parts_folder
  - override /data: stanford40
