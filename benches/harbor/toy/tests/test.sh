#!/usr/bin/env bash
if [[ $(cat /app/sum.txt) == 5050 ]]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
