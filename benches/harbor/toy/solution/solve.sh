#!/usr/bin/env bash
echo $(($(seq -s + 100))) >/app/sum.txt
