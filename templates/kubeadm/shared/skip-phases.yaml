skipPhases:
  - preflight
