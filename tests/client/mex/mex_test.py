"""The MEX functions, in Octave."""

import pytest

from daemons import LIB, needs, run


def octave(source, address, **env):
    needs("octave-cli")
    command = ["octave-cli", "--norc", "--no-history", "--path", LIB, "--eval", source]
    return run(command, {"GEMM_SERVER": address} | env)


def test_sgemm_cu_computes_doubles_in_single_precision(daemon):
    source = """
        assert(sgemm_cu(magic(3), eye(3)), magic(3));
        assert(sgemm_cu(1 + 2^-20 + 2^-30, 1), 1 + 2^-20);
        assert(sgemm_cu(zeros(2, 0), zeros(0, 3)), zeros(2, 3));
        A = randi(7, 4000) - 4; B = randi(7, 4000) - 4; sums = [sum(A(:)), sum(B(:))];
        C = sgemm_cu(A, B);
        x = randi(7, 4000, 1);
        assert(class(C), 'double');
        assert(C * x, A * (B * x));
        assert([sum(A(:)), sum(B(:))], sums);
        clear all;
        assert(sgemm_cu(1:3, (1:3)'), 14);
        disp('done');
    """
    assert octave(source, daemon.address).stdout == "done\n"


def test_gemm_multiply_in_each_precision(daemon):
    source = """
        ops = struct('N', @(X) X, 'T', @(X) X.', 'C', @(X) X');
        count = 0;
        for to = {@single, @double}
          for unit = [0, i]
            make = @(m, n) to{1}(randi(7, m, n) + unit * randi(7, m, n));
            for ta = 'NTC'
              for tb = 'NTC'
                A = ops.(ta)(make(4, 3)); B = ops.(tb)(make(3, 5)); C = make(4, 5);
                D = gemm_multiply(A, B, 'TransA', ta, 'transb', tb, 'Alpha', 2, 'Beta', -3, 'C', C);
                assert(D, 2 * ops.(ta)(A) * ops.(tb)(B) - 3 * C);
                count++;
              end
            end
          end
        end
        assert(gemm_multiply(1 + 2^-40, 1), 1 + 2^-40);
        assert(gemm_multiply(1 + 2^-40, single(1)), 1 + 2^-40);
        assert(gemm_multiply(single(2), single(3), 'Alpha', i), single(6i));
        assert(gemm_multiply(2, 3, 'C', 1), 7);
        assert(gemm_multiply(2, 3, 'C', NaN, 'Beta', 0), 6);
        assert(size(gemm_multiply(zeros(0, 3), ones(3, 2))), [0 2]);
        [V, L] = eig(rand(100) + i);
        assert(gemm_multiply(V, L), V * L, 1e-12);
        E = eye(30);
        for X = {E * i, single(E) * i, E, E(:, end:-1:1), complex(E), i}
          assert(gemm_multiply(X{1}, X{1}), full(X{1} * X{1}));
        end
        disp(count);
    """
    assert octave(source, daemon.address).stdout == "36\n"


def test_mistakes_are_named(daemon):
    mistakes = {
        "sgemm_cu(ones(4, 3), ones(4, 3))": "A is 4x3 and B is 4x3",
        "sgemm_cu(1)": "sgemm_cu(A, B)",
        "sgemm_cu(eye(30) * i, 1)": "must be real",
        "sgemm_cu(int32(1), 1)": "A is int32",
        "gemm_multiply(1, sparse(1))": "full(B)",
        "gemm_multiply(ones(2, 2, 2), 1)": "3 dimensions",
        "gemm_multiply(1, 1, 'Alpha')": "'Name', value",
        "gemm_multiply(1, 1, 'Alfa', 1)": "argument 3",
        "gemm_multiply(1, 1, 'Alpha', [1 2])": "Alpha must be a scalar",
        "gemm_multiply(1, 1, 'Beta', 2)": "no C",
        "gemm_multiply(1, 1, 'TransA', true)": "'N', 'T'",
    }
    source = "".join(
        f"try, {call}; catch e, disp([e.identifier ' ' e.message]); end\n" for call in mistakes
    )
    lines = octave(source, daemon.address).stdout.splitlines()
    for line, words in zip(lines, mistakes.values(), strict=True):
        assert line.startswith("gemm:invalidArgument ")
        assert words in line


@pytest.mark.parametrize("given", [False, True])
def test_a_private_daemon_only_if_no_address_is_given(sockets, given):
    source = "try, disp(sgemm_cu(2, 3) + gemm_multiply(1, 1)); catch e, disp(e.identifier); end"
    ended = octave(source, f"unix:{sockets}/none" if given else "", GEMMD_BACKEND="cpu")
    assert ended.stdout == ("gemm:failed\n" if given else "7\n")
    assert ended.stderr.count("runs on the CPU") == (not given)
