dependencies:
  - base
  - {role: base, suffix: " for app"}
