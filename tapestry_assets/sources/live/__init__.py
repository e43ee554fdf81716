"""The public sources: the hubs on GitHub, data.cdc.gov and Delphi Epidata."""
