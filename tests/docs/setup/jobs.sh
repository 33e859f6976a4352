# shellcheck shell=bash
python3 -c 'import numpy; numpy.save("a.npy", numpy.ones((2, 3))); numpy.save("b.npy", numpy.eye(3))'
