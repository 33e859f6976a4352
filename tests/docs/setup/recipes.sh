# shellcheck shell=bash
cp examples/b.csv .
gzip --keep b.csv
python3 - <<'END'
import h5py, numpy, safetensors.numpy, scipy.io

a, w = numpy.arange(12.0).reshape(4, 3), numpy.ones((2, 3))
for name in ("a", "batch-1", "batch-2"):
    numpy.save(name, a)
numpy.savez("data.npz", a=a, w=w)
scipy.io.savemat("data.mat", {"A": a, "W": w})
with h5py.File("data.h5", "w") as file:
    file["layers/w"] = w.T
safetensors.numpy.save_file({"fc.weight": w, "fc.bias": numpy.ones(2)}, "model.safetensors")
END
