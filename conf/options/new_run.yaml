# @package _global_
name: null  # Name of the run. The default is made from the choices and a hash of the request.
overwrite: false  # Delete the results of an existing run of this name, and start again.
describe: true  # Evaluate and plot the run when it ends. With false, a later repeat of the command does that.
