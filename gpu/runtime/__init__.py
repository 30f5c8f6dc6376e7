"""The path of a call on a device: choose a variant, build its programs, bind its launches and run them."""
