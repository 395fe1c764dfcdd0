"""The CUDA C of the dense engine. A run, one tile at one point, is a list of steps.

Gates always act on a block of the state in shared memory. A state of one block stays there for its
whole run. A larger one lives in global memory, and each pass copies its blocks in and out.
"""

from enum import IntEnum

import numpy as np

from wideqnn._backends.cuda.runtime import Kernel, constants, struct
from wideqnn._backends.cuda.tables import READ_TABLE
from wideqnn._compile.dense import records
from wideqnn._compile.dense.frame import QUARTER_TURN, UNIT


class Action(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    PREPARE = 2
    OBSERVE = 3
    READ_START = 4  # the state from `starts`, by the point's input
    WRITE_STATE = 5  # to `exchanged`, by the point
    READ_ADJOINT = 6  # from `exchanged`


# FORWARD and BACKWARD take the gates start:stop.
STEP = np.dtype([(name, np.int64) for name in ("action", "start", "stop")])
MOST_THREADS = 256  # for one block of a state

_SOURCE = (
    READ_TABLE
    + struct("Gate", records.GATE)
    + struct("Preparation", records.PREPARATION)
    + struct("TermGroup", records.TERM_GROUP)
    + struct("TermFactor", records.TERM_FACTOR)
    + struct("Step", STEP)
    + constants(QUARTER_TURN=QUARTER_TURN, UNIT=UNIT, MOST_WARPS=MOST_THREADS // 32)
    + constants(
        **{
            name: getattr(records, name)
            for name in ("ROTATION", "DIAGONAL", "CHANNEL", "MOST_DIAGONALS", "VECTOR_BITS")
        }
    )
    + constants(**{action.name: action for action in Action})
    + """
struct alignas(16) Complex { double re, im; };
#define INLINE __device__ __forceinline__

INLINE Complex mix(double a, Complex u, double b, Complex v) {
    return {a * u.re + b * v.re, a * u.im + b * v.im};
}
INLINE Complex turned(Complex u, bool imaginary) { return imaginary ? Complex{-u.im, u.re} : u; }
INLINE Complex times(Complex u, Complex v) { return mix(u.re, v, u.im, turned(v, true)); }
INLINE double dot(Complex u, Complex v) { return u.re * v.re + u.im * v.im; }
INLINE double signed_by(Int bits, double value) { return __popcll(bits) & 1 ? -value : value; }
INLINE double signed_by(int bits, double value) { return __popc(bits) & 1 ? -value : value; }

// The lower index of a pair that x joins. Leaving out x's highest bit keeps neighbours together.
INLINE int first_of(int pair, int x) { return pair + (pair & -(1 << (31 - __clz(x)))); }

#define RECIPE const Gate* gates, const Preparation* preparations, const TermGroup* groups, \\
    const TermFactor* terms, const int* sources, const int* all_factors, Int gate_count, Int parts, \\
    Int group_count, Int slots, Int differentiated, Int bits, Int block_bits, Int is_density, \\
    Int value_row, Int derivative_row
// The runs from `first` on. `results` is the batch's buffer, or for large states each block's sums.
#define WORK Int first, Int runs, Complex* halves, const Complex* starts, Complex* exchanged, \\
    Complex* whole, double* results
#define EACH(index, count) for (int index = thread; index < (count); index += threads)

INLINE double number(const Reader& read, const int* sources, const int* factors, Int slot, Int part) {
    if (slot == QUARTER_TURN) return part;
    return slot == UNIT ? 1 - part : read(sources[slot], factors[slot], part);
}

// Each rotation's cosine and sine at half its angle, with its sign, and each channel's number.
extern "C" __global__ void halve(TABLE, RECIPE, WORK) {
    if (THREAD >= runs * gate_count) return;
    Int run = first + THREAD / gate_count;
    const Gate& gate = gates[THREAD % gate_count];
    const int* factors = all_factors + run / points * slots;
    Reader read = READER(run % points);
    double cosine = number(read, sources, factors, gate.slot, 0), large = sqrt((1 + fabs(cosine)) / 2);
    double small = number(read, sources, factors, gate.slot, 1) / (2 * large);
    halves[THREAD] = gate.kind == CHANNEL ? Complex{cosine, 0}
        : cosine >= 0 ? Complex{large, gate.sign * small} : Complex{small, gate.sign * large};
}

// The threads that share one block of one run.
struct Team {
    int thread, threads;
    Int base;  // the index, in the whole state, of the block's first amplitude
    double *value, *slopes;
    Int stride;  // between slopes
    int turn;

    // Sums each value over the team into its place, if it has one, and waits for the whole block.
    template <int COUNT> INLINE void report(double (&values)[COUNT], double* (&places)[COUNT]) {
        __shared__ double sums[2][COUNT][MOST_WARPS];
        turn ^= 1;  // a slow thread may still be reading the other half
        #pragma unroll
        for (int n = 0; n < COUNT; n++) {
            if (!places[n]) continue;
            for (int gap = min(threads, 32) / 2; gap; gap /= 2)
                values[n] += __shfl_down_sync(~0u, values[n], gap);
            if (threads <= 32 && !thread) *places[n] = values[n];
            if (threads > 32 && thread % 32 == 0) sums[turn][n][threadIdx.x / 32] = values[n];
        }
        __syncthreads();
        #pragma unroll
        for (int n = 0; n < COUNT; n++) {
            if (threads <= 32 || thread != n || !places[n]) continue;
            double sum = 0;
            for (int warp = 0; warp < threads / 32; warp++) sum += sums[turn][n][threadIdx.x / 32 + warp];
            *places[n] = sum;
        }
    }
    INLINE void report(double value, double* place) {
        double values[] = {value}, *places[] = {place};
        report(values, places);
    }
    INLINE double* place_of(const Gate& gate) const {
        return gate.varies ? slopes + gate.slot * stride : nullptr;
    }

    // Backward, it reports the real part of <adjoint, G state>, which the rotation does not change.
    template <bool BACK> INLINE void rotate(const Gate& gate, Complex half, Complex* state,
            Complex* adjoint) {
        int x = gate.x, z = gate.z, count = 1 << (gate.level - 1);
        bool imaginary = gate.imaginary;
        double sine = signed_by(gate.whole_z & base, BACK ? -half.im : half.im), slope = 0;
        int swap = __popc(x & z) & 1;  // the partner's sign differs
        EACH(pair, count) {
            int i = first_of(pair, x), j = i ^ x;
            double at_i = signed_by(i & z, sine), at_j = swap ? -at_i : at_i;
            Complex u = state[i], v = state[j];
            Complex u_turned = turned(u, imaginary), v_turned = turned(v, imaginary);
            state[i] = mix(half.re, u, at_i, v_turned);
            state[j] = mix(half.re, v, at_j, u_turned);
            if (!BACK) continue;
            Complex a = adjoint[i], b = adjoint[j];
            slope += signed_by(i & z, dot(a, v_turned) + signed_by(swap, dot(b, u_turned)));
            adjoint[i] = mix(half.re, a, at_i, turned(b, imaginary));
            adjoint[j] = mix(half.re, b, at_j, turned(a, imaginary));
        }
        if (BACK) report(signed_by(gate.whole_z & base, gate.sign * slope), place_of(gate));
        else __syncthreads();
    }

    template <bool BACK> INLINE void diagonal(const Gate* unit, const Complex* halves, Complex* state,
            Complex* adjoint) {
        int count = unit->count, z[MOST_DIAGONALS];
        Complex half[MOST_DIAGONALS];
        double slope[MOST_DIAGONALS], *places[MOST_DIAGONALS];
        #pragma unroll
        for (int n = 0; n < MOST_DIAGONALS; n++) {
            int taken = min(n, count - 1);
            z[n] = unit[taken].z, half[n] = halves[taken], slope[n] = 0;
            half[n].im = signed_by(unit[taken].whole_z & base, BACK ? -half[n].im : half[n].im);
        }
        EACH(i, 1 << unit->level) {
            Complex phase{half[0].re, signed_by(i & z[0], half[0].im)}, u = state[i];
            #pragma unroll
            for (int n = 1; n < MOST_DIAGONALS; n++)
                if (n < count) phase = times(phase, {half[n].re, signed_by(i & z[n], half[n].im)});
            state[i] = times(phase, u);
            if (!BACK) continue;
            Complex a = adjoint[i];
            adjoint[i] = times(phase, a);
            double overlap = dot(a, turned(u, true));
            #pragma unroll
            for (int n = 0; n < MOST_DIAGONALS; n++) slope[n] += signed_by(i & z[n], overlap);
        }
        if (!BACK) return __syncthreads();
        #pragma unroll
        for (int n = 0; n < MOST_DIAGONALS; n++) {
            const Gate& gate = unit[min(n, count - 1)];
            places[n] = n < count ? place_of(gate) : nullptr;
            slope[n] = signed_by(gate.whole_z & base, gate.sign * slope[n]);
        }
        report(slope, places);
    }

    INLINE void channel(const Gate* unit, const Complex* numbers, Complex* matrix, bool inverse,
            bool transposed) const {
        double x = numbers[0].re, z = numbers[1].re, y = numbers[2].re, outer[3];
        double shift = unit->imaginary ? (1 - z) * unit->sign : 0;
        if (inverse) {
            if (fabs(x * y * z) < 1e-100) return;  // the next steps recompute the state
            shift = -shift / z, x = 1 / x, y = 1 / y, z = 1 / z;
        }
        for (int n = 0; n < 3; n++) outer[n] = signed_by(unit[n].whole_z & base, 1);
        EACH(pair, 1 << (unit->level - 1)) {
            int i = first_of(pair, unit->x), j = i ^ unit->x;
            double ket = signed_by(i & (int)unit[0].z, outer[0]);
            double phase = signed_by(i & (int)unit[2].z, outer[2]);
            bool diagonal = ket == signed_by(i & (int)unit[1].z, outer[1]);
            double stay = (diagonal ? 1 + z : x + y) / 2, move = (diagonal ? 1 - z : x - y) / 2;
            double gain = diagonal ? shift * ket / 2 : 0, moved = transposed ? -gain : gain;
            Complex u = matrix[i], v = matrix[j];
            matrix[i] = mix(stay + gain, u, phase * (move + moved), v);
            matrix[j] = mix(stay - gain, v, phase * (move - moved), u);
        }
    }

    template <bool BACK> INLINE void apply(const Gate* gates, const Complex* halves, int start, int stop,
            Complex* state, Complex* adjoint) {
        while (start < stop) {
            int count = gates[BACK ? stop - 1 : start].count, at = BACK ? stop - count : start;
            if (BACK) stop -= count; else start += count;
            const Gate* unit = gates + at;
            if (unit->kind == ROTATION) rotate<BACK>(*unit, halves[at], state, adjoint);
            else if (unit->kind == DIAGONAL) diagonal<BACK>(unit, halves + at, state, adjoint);
            else {
                channel(unit, halves + at, state, BACK, false);
                if (BACK) channel(unit, halves + at, adjoint, false, true);
                __syncthreads();
            }
        }
    }
};

// The steps that are not gates, on the team's part of a whole state.
INLINE void take_end(Int action, Team& team, Int run, Complex* state, Complex* adjoint, TABLE, RECIPE,
        const Complex* starts, Complex* exchanged) {
    Int point = run % points;
    Reader read = READER(point);
    const int* factors = all_factors + run / points * slots;
    int thread = team.thread, threads = team.threads;
    double value = 0;
    EACH(local, 1 << min(bits, block_bits)) {
        Int index = team.base + local;
        if (action == READ_START) state[index] = starts[(point % inputs << bits) + index];
        if (action == WRITE_STATE) exchanged[(point << bits) + index] = state[index];
        if (action == READ_ADJOINT) adjoint[index] = exchanged[(point << bits) + index];
        if (action == PREPARE) {
            Complex amplitude{1, 0};
            Int rest = index;
            for (Int n = 0; n < parts; n++) {
                Preparation part = preparations[n];
                Int entry = index >> part.shift & ((1LL << part.bits) - 1);
                Int source = sources[part.slot], factor = factors[part.slot] + entry;
                double imaginary = signed_by(part.conjugate, read(source, factor, 1));
                amplitude = times({read(source, factor, 0), imaginary}, amplitude);
                rest ^= entry << part.shift;
            }
            state[index] = rest ? Complex{0, 0} : amplitude;
        }
        if (action != OBSERVE) continue;
        // The adjoint becomes O times the state, or for a density matrix O itself.
        Int ket = is_density ? index & ((1LL << bits / 2) - 1) : index;
        Complex image{0, 0};
        for (Int g = 0; g < group_count; g++) {
            TermGroup group = groups[g];
            if (is_density && (ket ^ index >> bits / 2) != group.x) continue;
            double weight = 0, product = 1;
            for (Int n = group.start; n < group.stop; n++) {
                TermFactor term = terms[n];
                double coefficient = term.b * number(read, sources, factors, term.slot, 0);
                product *= term.a + signed_by(ket & term.z, coefficient);
                if (term.last) weight += product, product = 1;
            }
            Complex partner = is_density ? Complex{1, 0} : state[index ^ group.x];
            image = mix(1, image, weight, turned(partner, group.imaginary));
        }
        adjoint[index] = image;
        value += dot(image, state[index]);
    }
    team.report(value, action == PREPARE || action == READ_START ? nullptr : team.value);
}
#define TAKE_END(action, run, state, adjoint) take_end(action, team, run, state, adjoint, pairs, half, \\
    base0, base1, base2, base3, inputs, points, gates, preparations, groups, terms, sources, \\
    all_factors, gate_count, parts, group_count, slots, differentiated, bits, block_bits, is_density, \\
    value_row, derivative_row, starts, exchanged)

// Whole runs of states that are one block. Spare teams repeat the last run.
extern "C" __global__ void __launch_bounds__(256, 2) in_shared(TABLE, RECIPE, WORK, const Step* steps,
        Int step_count, Int threads) {
    extern __shared__ Complex memory[];
    Int place = min(THREAD / threads, runs - 1), run = first + place, tile = run / points;
    double* column = results + run % points;
    Team team{(int)(THREAD % threads), (int)threads, 0, column + (value_row + tile) * points,
        column + (derivative_row + tile * differentiated) * points, points, 0};
    Complex *state = memory + (threadIdx.x / threads << (bits + 1)), *adjoint = state + (1 << bits);
    halves += place * gate_count;
    for (Int index = 0; index < step_count; index++) {
        Step step = steps[index];
        if (step.action == FORWARD) team.apply<false>(gates, halves, step.start, step.stop, state, adjoint);
        else if (step.action == BACKWARD)
            team.apply<true>(gates, halves, step.start, step.stop, state, adjoint);
        else TAKE_END(step.action, run, state, adjoint);
    }
}

// A block of threads takes block `part` of a large state. Its sums go to results[run, row, part].
INLINE Team large_team(Int place, Int part, Int base, Int blocks, Int differentiated, double* results) {
    double* value = results + place * (1 + differentiated) * blocks + part;
    return Team{(int)threadIdx.x, (int)blockDim.x, base, value, value + blocks, blocks, 0};
}

extern "C" __global__ void __launch_bounds__(256) large_end(TABLE, RECIPE, WORK, Int action) {
    Int blocks = 1LL << (bits - block_bits), place = blockIdx.x / blocks, part = blockIdx.x % blocks;
    Team team = large_team(place, part, part << block_bits, blocks, differentiated, results);
    Complex* state = whole + (place << (bits + 1));
    TAKE_END(action, first + place, state, state + (1LL << bits));
}

template <bool BACK> INLINE void pass(const Gate* gates, Int gate_count, Int differentiated, Int bits,
        Int block_bits, const Complex* halves, Complex* whole, double* results, Int start, Int stop,
        const Int* offsets, Int cosets, Complex* memory) {
    Int coset_bits = __popcll(cosets), place = blockIdx.x >> coset_bits;
    Int part = blockIdx.x & ((1LL << coset_bits) - 1), base = 0;
    for (Int rest = part; cosets; cosets &= cosets - 1, rest >>= 1) base |= rest & 1 ? cosets & -cosets : 0;
    Int blocks = 1LL << (bits - block_bits);
    Team team = large_team(place, part, base << VECTOR_BITS, blocks, differentiated, results);
    int thread = team.thread, threads = team.threads, size = 1 << block_bits;
    Complex *state = whole + (place << (bits + 1)), *adjoint = state + (1LL << bits);
    #define WHOLE(local) ((base ^ offsets[local >> VECTOR_BITS]) << VECTOR_BITS | local % (1 << VECTOR_BITS))
    #pragma unroll 4
    EACH(local, size) {
        memory[local] = state[WHOLE(local)];
        if (BACK) memory[size + local] = adjoint[WHOLE(local)];
    }
    __syncthreads();
    team.apply<BACK>(gates, halves + place * gate_count, start, stop, memory, memory + size);
    EACH(local, size) {
        state[WHOLE(local)] = memory[local];
        if (BACK) adjoint[WHOLE(local)] = memory[size + local];
    }
}

extern "C" __global__ void __launch_bounds__(256, 4) forward_pass(TABLE, RECIPE, WORK, Int start, Int stop,
        const Int* offsets, Int cosets) {
    extern __shared__ Complex memory[];
    pass<false>(gates, gate_count, differentiated, bits, block_bits, halves, whole, results, start, stop,
        offsets, cosets, memory);
}

extern "C" __global__ void __launch_bounds__(256, 3) backward_pass(TABLE, RECIPE, WORK, Int start, Int stop,
        const Int* offsets, Int cosets) {
    extern __shared__ Complex memory[];
    pass<true>(gates, gate_count, differentiated, bits, block_bits, halves, whole, results, start, stop,
        offsets, cosets, memory);
}
"""
)

HALVE = Kernel("halve", _SOURCE)
IN_SHARED = Kernel("in_shared", _SOURCE)
LARGE_END = Kernel("large_end", _SOURCE)
FORWARD_PASS = Kernel("forward_pass", _SOURCE)
BACKWARD_PASS = Kernel("backward_pass", _SOURCE)
