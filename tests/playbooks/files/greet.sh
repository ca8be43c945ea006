#!/bin/sh
echo "$# $1 in ${PWD##*/}"
