# Flow matching for a first flow of images, with most times in the middle.
defaults:
  - image
  - _self_

times: logit_normal
