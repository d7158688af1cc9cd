name: held_out
