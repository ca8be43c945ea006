argument_specs:
  short:
    options:
      count: {type: int, required: true}
      shape: {choices: [round, flat]}
