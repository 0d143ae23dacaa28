defaults:
  - tool
  - _self_
  - override hydra/job_logging: none
  - override hydra/help: command

input: ??? # an image, or a folder of them
batch_size: 32
device: auto
pictures: 100 # the most to write; masks are always written
skip_bad: false # go on without the files that can't be read
pixel_range: null # [BLACK,WHITE] in images of more than 8 bits; left out, the model's
saliency: false # ranking and parts: also draw where the model looks
tiles: null # puzzles: is the folder one puzzle's tiles? Left out, the images tell, or are refused
grid: null # puzzles: [ROWS,COLUMNS]
turned: null # puzzles: true if pieces may lie on their side or upside down
gap: null # puzzles: the pixels that are lost between two neighbours. Left out, the pieces tell
