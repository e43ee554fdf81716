load_from:
  - python_module:
      module_name: tapestry_assets.definitions
      location_name: tapestry
