# shellcheck shell=bash
echo 'import numpy; numpy.ones((8, 8)) @ numpy.ones((8, 8))' >analysis.py
