# The defaults are the paper's base case; docs/detectability.md lists them.
title: the paper's base case
