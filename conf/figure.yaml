# Draw a figure of the papers, and train the runs that it requires.
#
#   flowrun figure name=liu2
#   flowrun figure name=toys
#   flowrun figure name=liu8 run=cifar-fast
#   flowrun figure name=liu-table2 labelled=[usps.npz] shifted=[mnist.npz]
#
# toys: chen4, chen5, chen-exact, chen-cost, liu2, liu3, liu4, liu5, liu6, liu7
# images: liu8, liu9, liu10, liu12, liu16, liu17, liu20, liu-table1, solvers; liu13, liu14, liu15
# teacher: liu12-teacher, liu17-teacher, solvers-teacher
# On your own domains: liu-table2
defaults:
  - common
  - options/output
  - scale: default
  - _self_

name: ???  # Name of a figure, or toys, images or teacher for all of that kind.
out: null  # Output directory. The default is `figures` in output_dir.
run: null  # Last run of an image chain. The default is to train one on scale.dataset.
translation: null  # Last run of a translation chain. The default is to train one between scale.translation_classes.
labelled: []  # Labeled tables or image directories, for liu-table2.
shifted: []  # The shifted domain to adapt to each entry of labelled.
trust: false  # Allow a named run to import code that is not part of flowrun.
data:
  root: null  # Directory of Fashion-MNIST or CIFAR-10. The default is to download them into the cache.
