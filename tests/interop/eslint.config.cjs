"use strict";

// Undefined names are left to tsc, which knows Node's globals.
module.exports = [require("@eslint/js").configs.recommended, { rules: { "no-undef": "off" } }];
