"""The CUDA C of the dense engine. A run, one tile at one point, is a list of steps.

Some threads share each step. It ends with a barrier or a new launch, and with the sum of what the
threads return, which goes to the step's row of the buffer.
"""

from enum import IntEnum

import numpy as np

from wideqnn._backends.cpu.dense_gates import CHANNEL, FACTOR, GATE, PREPARATION, TERM_GROUP
from wideqnn._backends.cuda.factors import READ_TABLE
from wideqnn._backends.cuda.runtime import Kernel, constants, struct
from wideqnn._compile.dense.frame import QUARTER_TURN, UNIT
from wideqnn._compile.dense.schedule import BLOCK_BITS


class Action(IntEnum):
    PREPARE = 0
    FORWARD = 1
    OBSERVE = 2
    BACKWARD = 3
    READ_START = 4  # the state from `starts`, by the point's input
    WRITE_STATE = 5  # to `exchanged`, by the point
    READ_ADJOINT = 6  # from `exchanged`


# A step's sum goes to row `row + tile * stride`, if its stride is not 0.
STEP = np.dtype([(name, np.int64) for name in ("action", "gate", "row", "stride")])

_SOURCE = (
    READ_TABLE
    + struct("Gate", GATE)
    + struct("Preparation", PREPARATION)
    + struct("TermGroup", TERM_GROUP)
    + struct("Factor", FACTOR)
    + struct("Step", STEP)
    + constants(CHANNEL=CHANNEL, QUARTER_TURN=QUARTER_TURN, UNIT=UNIT, BLOCK_BITS=BLOCK_BITS)
    + constants(**{action.name: action for action in Action})
    + """
struct alignas(16) Complex { double re, im; };

__device__ Complex mix(double a, Complex u, double b, Complex v) {
    return {a * u.re + b * v.re, a * u.im + b * v.im};
}
__device__ Complex turned(Complex u, Int imaginary) { return imaginary ? Complex{-u.im, u.re} : u; }
__device__ double dot(Complex u, Complex v) { return u.re * v.re + u.im * v.im; }
__device__ double sign_of(Int bits) { return __popcll(bits) & 1 ? -1 : 1; }

#define RECIPE const Gate* gates, const Preparation* preparations, const TermGroup* groups, \\
    const Factor* terms, const int* sources, const int* factors, const Step* steps, Int parts, \\
    Int group_count, Int slots, Int bits, Int is_density, const Complex* starts, Complex* exchanged
#define RUN(run, memory, thread, threads) Run{READER((run) % points), gates, preparations, groups, \\
    terms, sources, factors + (run) / points * slots, parts, group_count, bits, is_density, starts, \\
    exchanged, (run) % points, memory, (memory) + (1LL << bits), thread, threads}
#define EACH(index, count) for (Int index = thread; index < (count); index += threads)

struct Run {
    Reader read;
    const Gate* gates;
    const Preparation* preparations;
    const TermGroup* groups;
    const Factor* terms;
    const int *sources, *factors;
    Int parts, group_count, bits, is_density;
    const Complex* starts;
    Complex* exchanged;
    Int point;
    Complex *state, *adjoint;
    Int thread, threads;

    __device__ double number(Int slot, Int part) const {
        if (slot == QUARTER_TURN) return part;
        return slot == UNIT ? 1 - part : read(sources[slot], factors[slot], part);
    }

    // Amplitudes beyond a gate's level are zero. Past BLOCK_BITS, levels count within a block.
    __device__ Int pairs_of(const Gate& gate) const {
        return 1LL << (bits > BLOCK_BITS ? bits : gate.level) >> (gate.whole_x != 0);
    }
    __device__ Int first_of(Int pair, Int x) const { return pair + (pair & ~((x & -x) - 1)); }

    __device__ void prepare() const {
        EACH(index, 1LL << bits) {
            Complex amplitude{1, 0};
            Int rest = index;
            for (Int n = 0; n < parts; n++) {
                Preparation part = preparations[n];
                Int own = index >> part.shift & ((1LL << part.bits) - 1);
                Int source = sources[part.slot], factor = factors[part.slot] + own;
                amplitude = mix(read(source, factor, 0), amplitude,
                    read(source, factor, 1) * (1 - 2 * part.conjugate), turned(amplitude, 1));
                rest ^= own << part.shift;
            }
            state[index] = rest ? Complex{0, 0} : amplitude;
        }
    }

    // Returns the real part of <other, G array>, which the rotation does not change.
    __device__ double rotate(const Gate& gate, double direction, Complex* array, Complex* other) const {
        double whole = number(gate.slot, 0), large = sqrt((1 + fabs(whole)) / 2), slope = 0;
        double small = number(gate.slot, 1) / (2 * large);
        double cosine = whole >= 0 ? large : small, sine = direction * (whole >= 0 ? small : large);
        Int x = gate.whole_x, z = gate.whole_z, imaginary = gate.imaginary, count = pairs_of(gate);
        EACH(pair, count) {
            Int i = first_of(pair, x), j = i ^ x;
            double at_i = gate.sign * sign_of(i & z), at_j = gate.sign * sign_of(j & z);
            Complex u = array[i], v = array[j];
            array[i] = mix(cosine, u, sine * at_i, turned(v, imaginary));
            if (x) array[j] = mix(cosine, v, sine * at_j, turned(u, imaginary));
            if (!other) continue;
            Complex a = other[i], b = other[j];
            slope += at_i * dot(a, turned(v, imaginary)) + (x ? at_j * dot(b, turned(u, imaginary)) : 0);
            other[i] = mix(cosine, a, sine * at_i, turned(b, imaginary));
            if (x) other[j] = mix(cosine, b, sine * at_j, turned(a, imaginary));
        }
        return slope;
    }

    __device__ void channel(const Gate* unit, Complex* matrix, bool inverse, bool transposed) const {
        double x = number(unit[0].slot, 0), z = number(unit[1].slot, 0), y = number(unit[2].slot, 0);
        double shift = unit[0].imaginary ? (1 - z) * unit[0].sign : 0;
        if (inverse) {
            if (fabs(x * y * z) < 1e-100) return;  // the next steps recompute the state
            shift = -shift / z, x = 1 / x, y = 1 / y, z = 1 / z;
        }
        Int count = pairs_of(unit[0]);
        EACH(pair, count) {
            Int i = first_of(pair, unit[0].whole_x), j = i ^ unit[0].whole_x;
            double ket = sign_of(i & unit[0].whole_z), phase = sign_of(i & unit[2].whole_z);
            bool diagonal = ket == sign_of(i & unit[1].whole_z);
            double stay = (diagonal ? 1 + z : x + y) / 2, move = (diagonal ? 1 - z : x - y) / 2;
            double gain = diagonal ? shift * ket / 2 : 0, moved = transposed ? -gain : gain;
            Complex u = matrix[i], v = matrix[j];
            matrix[i] = mix(stay + gain, u, phase * (move + moved), v);
            matrix[j] = mix(stay - gain, v, phase * (move - moved), u);
        }
    }

    __device__ double weight(const TermGroup& group, Int index) const {
        double sum = 0, product = 1;
        for (Int n = group.start; n < group.stop; n++) {
            Factor own = terms[n];
            product *= own.a + own.b * number(own.slot, 0) * sign_of(index & own.z);
            if (own.last) sum += product, product = 1;
        }
        return sum;
    }

    // The adjoint becomes O times the state, or for a density matrix O itself.
    __device__ double observe() const {
        double value = 0;
        EACH(index, 1LL << bits) {
            Int ket = is_density ? index & ((1LL << bits / 2) - 1) : index;
            Complex image{0, 0};
            for (Int n = 0; n < group_count; n++) {
                TermGroup group = groups[n];
                if (is_density && (ket ^ index >> bits / 2) != group.x) continue;
                Complex own = is_density ? Complex{1, 0} : state[index ^ group.x];
                image = mix(1, image, weight(group, ket), turned(own, group.imaginary));
            }
            adjoint[index] = image;
            value += dot(image, state[index]);
        }
        return value;
    }

    __device__ void copy(const Complex* source, Complex* target) const {
        EACH(index, 1LL << bits) target[index] = source[index];
    }

    __device__ double take(Step step) const {
        const Gate* gate = gates + step.gate;
        switch (step.action) {
        case PREPARE: prepare(); break;
        case OBSERVE: return observe();
        case READ_START: copy(starts + (point % read.inputs << bits), state); break;
        case WRITE_STATE: copy(state, exchanged + (point << bits)); break;
        case READ_ADJOINT: copy(exchanged + (point << bits), adjoint); break;
        case FORWARD:
            if (gate->kind == CHANNEL) channel(gate, state, false, false);
            else rotate(*gate, 1, state, nullptr);
            break;
        case BACKWARD:
            if (gate->kind != CHANNEL) return rotate(*gate, -1, state, adjoint);
            channel(gate, state, true, false);
            channel(gate, adjoint, false, true);
        }
        return 0;
    }
};

// The sum over each `threads` neighbours, for the first of them. The whole block must call it.
__device__ double total(double own, Int threads) {
    __shared__ double sums[BLOCK];
    sums[threadIdx.x] = own;
    for (Int gap = threads / 2; gap; gap /= 2) {
        __syncthreads();
        if (threadIdx.x % threads < gap) sums[threadIdx.x] += sums[threadIdx.x + gap];
    }
    return sums[threadIdx.x];
}

extern "C" __global__ void in_shared(TABLE, RECIPE, Int step_count, Int runs, Int threads,
        double* buffer) {
    extern __shared__ Complex memory[];
    Int run = THREAD / threads, thread = THREAD % threads;
    Run own = RUN(run, memory + (threadIdx.x / threads << (bits + 1)), thread, threads);
    for (Int index = 0; index < step_count; index++) {
        Step step = steps[index];
        double sum = run < runs ? own.take(step) : 0;
        if (step.stride) sum = total(sum, threads);
        if (step.stride && run < runs && !thread)
            buffer[(step.row + run / points * step.stride) * points + run % points] = sum;
        __syncthreads();
    }
}

// One step of the runs from `first` on, with whole blocks for each. A block leaves its own sum.
extern "C" __global__ void in_global(TABLE, RECIPE, Int index, Int first, Int threads,
        Complex* memory, double* sums) {
    Int place = THREAD / threads;
    Run own = RUN(first + place, memory + (place << (bits + 1)), THREAD % threads, threads);
    double sum = own.take(steps[index]);
    if (!steps[index].stride) return;
    sum = total(sum, BLOCK);
    if (!threadIdx.x) sums[blockIdx.x] = sum;
}
"""
)

IN_SHARED = Kernel("in_shared", _SOURCE)
IN_GLOBAL = Kernel("in_global", _SOURCE)
