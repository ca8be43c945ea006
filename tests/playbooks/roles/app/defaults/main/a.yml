colour: app default
over_default: app default
