colour: base default
size: base default
