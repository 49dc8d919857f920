# Synthetic TOF through the whole chain. docs/detectability.md lists the settings.
kind: brain
title: synthetic TOF in the brain
protocol: benchmark
