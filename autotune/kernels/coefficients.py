"""The coefficients of all cost models. They rank configs; none reaches a kernel's source or makes an entry stale.

Each class says where its numbers come from. `benchmarks/fit_costs.py` refits GEMM's, and rewrites them here.
"""


class Gpu:
    """The scales of the GPU models. They are round figures for an H100, and are not fitted."""

    launch_seconds = 1.15e-6  # the unit of every "launches" below
    memory_latency = 6e-7  # seconds; the unit of every "latencies" below
    l2_bytes = 40e6  # smaller working sets are taken to stay in the last-level cache
    intel_local_memory = 0.3  # share added to `tiled` on Arc, whose fastest known kernels use no local memory


class Waves:
    """GEMM's tile scheduler and split-K reduction. Fitted to the H100's `benchmarks/timings.json.gz`."""

    overlap = 0.35  # how much of the shorter of two overlapping kinds of work shows
    memory_overlap = 0.42  # the same for arithmetic and memory traffic
    launch = 0.79  # launches, for any kernel
    plain_launch = 0.32  # launches added without PDL
    pdl_launch = 0.17  # launches added under PDL, with every SM in use
    pdl_crowded = 0.079  # launches added where the next kernel finds no room
    pdl_imbalance = 0.42  # blocks added to the busiest SM under PDL
    l2_read = 0.2  # cost of a byte from L2, relative to one from memory
    unshared_read = 0.6  # cost of a byte of a large operand for each of stream-K's tiles that reads it
    aligned_store = 1.29  # the same for a byte written to an aligned C
    misaligned_store = 1.7  # and to a misaligned C
    reduce_launch = 1.9  # launches, for the reduction
    reduce_pdl = 0.11  # launches that PDL saves it
    reduce_part = 0.0034  # launches for each part of a tile
    reduce_inside = 0.69  # weight in its traffic of the part of a tile that lies inside C
    reduce_tile = 0.57  # weight of the whole tile
    reduce_store = 1.3  # cost of writing a tile of C, relative to a part


class Packing:
    """GEMM's packing passes. Fitted to the H100's `benchmarks/timings.json.gz`."""

    launch = 0.96  # launches, to align 16-bit operands
    traffic = 1.6  # bytes of memory traffic for each byte aligned
    split_launch = 4.5  # launches, for `split`'s passes
    split_traffic = 2.6  # bytes of traffic for each byte split
    uncached = 0.98  # bytes added to either once the operands outgrow L2
    transpose_launch = 0.61  # launches, for `repacked`'s pass
    transpose_traffic = 1.5  # bytes of traffic for each byte that it packs


class Tiled:
    """Fitted to the H100's `benchmarks/timings.json.gz`. Those named `lone_` are for a block that runs alone."""

    read = 1.6  # issue slots for a read of shared memory
    load = 2.6  # issue slots for a load from global memory
    store = 4.3  # issue slots for a store to shared memory
    register_conflicts = 0.16  # share added to multiply-adds whose fragments are K-major
    smem_word = 1.17  # shared-memory slots for a word of a fragment
    smem_k_major_read = 4.8  # shared-memory slots added for a K-major read
    smem_store = 11  # shared-memory slots for a vector store
    smem_scatter = 5.5  # the same for a transposing store
    smem_async_scatter = 16  # the same for a transposing `cp.async`
    smem_short_row = 6.7  # the same for each element that a row is short of 32
    edge_copy = 0.11  # share of a tile's copying that remains outside the matrix
    spare_registers = 32  # that the compiler takes beyond the least, if it may
    prefetch_registers = 20  # added without `cp.async`
    spills = 0.21  # share added if the compiler wants twice the registers that it has
    single_stage = 0.041  # share added with one stage
    no_async_copy = 0.022  # share added where `cp.async` goes unused
    few_warps = 0.1  # share added with one warp on the SM
    few_blocks = 0.066  # share added with one block on the SM
    staging = 0.02  # cycles for a byte through the epilogue's staging buffer
    warp_start = 28  # cycles for a warp's setup
    memory_wait = 0.34  # latencies in an iteration with two stages
    barrier = 12  # cycles in an iteration
    first_iteration = 1.7  # cycles for each issue slot, before the pipeline is full
    lone_issue = 0.66  # cycles for an issue slot
    lone_start = 170  # cycles for a block's setup
    lone_prologue = 4.0  # cycles for each load that fills the pipeline
    lone_staging = 0.78  # cycles to stage an accumulator
    lone_store = 17  # cycles to store an element


class Mma:
    """Fitted to the H100's `benchmarks/timings.json.gz`. Those named `lone_` are for a block that runs alone."""

    hopper_slowdown = 3.1  # factor on `mma.sync` against the peak of `wgmma`
    read = 0.2  # cycles for 128 bytes of fragments
    shifted_read = 2.8  # the same for misaligned rows
    shifted_k_major_read = 5.1  # the same for misaligned K-major rows
    row_copy = 1.04  # cycles for each row that is copied
    wide_copy = 0.29  # cycles for a 16-byte copy
    half_sector = 0.2  # cycles added to it, where rows are aligned to 16 bytes but not to 32
    narrow_copy = 0.19  # cycles for a copy of one element
    shifted_copy = 4.0  # factor on the instructions for a misaligned copy
    copy_issue = 0.21  # cycles of a warp's copy that do not overlap
    edge_copy = 0.24  # share of a tile's copying that remains outside the matrix
    spare_registers = 8  # that the compiler takes beyond the least, if it may
    spill_onset = 1.5  # registers wanted over registers allowed, from which spills cost time
    spills = 0.19  # share added for each unit beyond that
    two_stages = 0.17  # share added with two stages
    store = 0.11  # cycles to store an element
    slice_store = 0.069  # cycles added for each slice of K
    warp_start = 77  # cycles for a warp's setup
    memory_wait = 0.49  # latencies in an iteration with two stages
    first_wait = 0.57  # latencies before the first iteration
    lone_iteration = 140  # cycles in an iteration
    lone_read = 3.8  # factor on a warp's cycles of reading fragments
    lone_copy = 14  # cycles for a thread's copy
    lone_prologue = 8.3  # cycles for each copy that fills the pipeline
    lone_store = 0.55  # cycles for a warp to store an element
    lone_misaligned_store = 0.95  # the same to a misaligned C
    lone_slices = 37  # cycles added to combine slices


class Wgmma:
    """Fitted to the H100's `benchmarks/timings.json.gz`."""

    wide_tile = 0.776  # factor on the tensor cores' time that, with the next, may exceed 1
    narrow_tile = 21.5  # over tile_n: narrow tiles wait for reads of A
    split = 0.363  # share added for `split`'s additions, with one consumer warpgroup
    a_row = 0.021  # TMA cycles for an element of A
    a_ragged = 0.0198  # added where rows start within a cache line
    a_outside = 0.0508  # added for an element outside the matrix
    b_column = 0.0149  # TMA cycles for an element of B
    b_ragged = 0.0203  # added where rows start within a cache line
    b_outside = 0.0674  # added for an element outside the matrix
    a_edge = 0.0212  # added for an element of A outside the matrix, in an edge tile of a single wave
    a_beyond = 0.03  # added to that where a cluster's second block lies wholly outside
    b_edge = 0.00262  # the same for B
    b_box = 0.697  # added for each row of a box, where tiles start within a cache line
    no_multicast = 0.158  # share added to B's loads without a cluster
    store = 0.0238  # cycles for a byte of an aligned C
    misaligned_store = 0.166  # cycles for an element of a misaligned C
    tile_start = 56.6  # cycles between tiles
    lone_store = 1.03  # share of the stores' time that shows for a block that runs alone
    memory_wait = 0.412  # latencies in an iteration with two stages
    first_wait = 0.862  # latencies before the first iteration
    plain_launch = 0.515  # launches added without PDL
    pdl_launch = 0.258  # launches added under PDL, with every SM in use
    pdl_crowded = 0.0265  # launches added where the next kernel finds no room
    cluster_launch = 0.266  # launches added for a cluster
    operation = 0.00981  # cycles for an element in an operation of the epilogue
    function = 0.0974  # the same for a function such as an activation
    transposed = 0.0383  # share added for fragments that pass through registers, with one consumer warpgroup
    pingpong = 0.00776  # share added to the tensor cores' time with ping-pong
    pingpong_store = 0.0343  # share of an epilogue that shows beside the other warpgroup's mainloop
    pingpong_epilogue = 4.5  # factor on an epilogue's cycles with one warp on each scheduler
    operand_wait = 0.21  # latencies for a load of a residual or the like; this and the next are from other timings
    operand_traffic = 1.5  # cost of a byte of such an operand, relative to the nominal bandwidth
    pingpong_tail = 0.0632  # factor on the last epilogue, which one warpgroup runs alone
    cold_start = 0.0282  # launches added until the first weights arrive from memory


class ClusterK:
    """Fitted to the H100's `benchmarks/timings.json.gz`."""

    stranded = 3  # SMs that clusters cannot use, for each block beyond two, as each stays in one GPC; not fitted
    stranded_by_three = 14  # more for clusters of 3 and 6; not fitted
    tma = 0.773  # factor on `Wgmma`'s cycles of TMA
    lone_iteration = 1.54  # cycles in an iteration
    cached_wait = 1.63  # latencies until a stage arrives from L2
    cold_wait = 1.11  # the same from memory
    first_wait = 1.32  # such waits before the first iteration
    store = 0.0864  # cycles to store an accumulator
    remote = 0.0829  # cycles added to send it to another block
    barriers = 128.0  # cycles for a cluster's barrier, and until its parts arrive
    busy_reduction = 2.19  # share of the reduction that other blocks on the SM do not hide
    memory = 0.897  # factor on the time of the memory traffic
    uneven = 0.00423  # added to that where blocks fill half of the SMs' last round
    memory_overlap = 0.668  # how much of the shorter of arithmetic and memory traffic shows
    launch = 0.598  # launches
    crowded = 0.477  # launches added where the next kernel finds no room
    cluster_launch = 0.00694  # launches for each further block in a cluster
    cold_start = 0.6  # launches added without a prefetch, until the first weights arrive from memory


class FewRows:
    """Fitted to the H100's `benchmarks/timings.json.gz`, which has only the form with `mma.sync`.

    Those named `lone_` are for a block that runs alone.
    """

    multiply_add = 1.1  # issue slots
    widen = 1.0  # issue slots to convert a 16-bit element
    mma = 2.56  # issue slots for an `mma.sync`
    transpose = 2.67  # issue slots to pair up a vector of K from an N-major B
    load = 3.0  # issue slots for a load from global memory
    a_byte = 0.0141  # an SM's cycles to receive a byte of A
    b_byte = 0.00955  # and of B
    short_run = 282.0  # bytes lost on each contiguous run of B
    partial_sum = 0.226  # cycles for an accumulator's trip through shared memory
    warp_start = 45.7  # cycles for a warp's setup
    memory_wait = 0.762  # latencies in an iteration
    first_wait = 0.0542  # latencies before the first iteration and after the last
    lone_issue = 4.59  # cycles for an issue slot
    lone_sum = 5.15  # cycles to add a slice
    memory_byte = 1.09  # cost of a byte from memory, relative to the nominal bandwidth
    l2_byte = 0.55  # the same from L2
    launch = 1.3  # launches, without PDL
    pdl_launch = 1.31  # launches, under PDL
    prefetch_gain = 0.0309  # share of that which a long prefetch saves
    half_prefetch = 533.0  # the K of a prefetch that saves half as much


class WeightOnly:
    """Fitted to the H100's `benchmarks/narrow_timings.json.gz`, which has only its defaults."""

    issue = 2.22  # issue slots for each instruction that `Narrow` counts
    memory_wait = 1.01  # latencies in an iteration
    memory = 1.09  # factor on the time of the memory traffic
    launch = 1.4  # launches


class WeightOnlyMma:
    """Fitted to the H100's `benchmarks/narrow_timings.json.gz`."""

    decode = 20.8  # an SM's cycles to decode two of a warp's columns for 128 of K
    mma = 4.22  # and to multiply them by eight rows
    group = 1.8  # added to that for each group
    a_byte = 0.0257  # cycles for a byte of A
    partial_sum = 0.241  # cycles for an element of a warp's partial sums
    memory_wait = 0.0995  # latencies until a warp's next 128 of K arrive
    input_wait = 0.297  # latencies until its scales and A arrive
    uneven = 0.597  # weight of the blocks that the busiest SM has beyond the mean
    stage = 21.6  # cycles for a warp to set up a stage
    crowded = 0.805  # launches added where the SMs are full, and the next kernel finds no room
    first_wait = 0.0255  # latencies before the first and after the last
    lone_issue = 8.77  # factor on the cycles of a warp that runs alone
    memory = 0.814  # factor on the time of the memory traffic
    memory_overlap = 0.586  # how much of the shorter of arithmetic and memory traffic shows
    launch = 1.5  # launches, without PDL
    pdl_launch = 0.623  # and with it
    prefetch_gain = 0.182  # the share of that which the longest prefetch saves
    half_prefetch = 498.0  # the K of a prefetch that saves half as much
    long_prefetch = 0.0815  # launches added for each 1024 of K prefetched, which delays the preceding kernel


class WeightOnlyWgmma:
    """Fitted to the H100's `benchmarks/narrow_timings.json.gz`."""

    multiply = 1.05  # factor on the tensor cores' time
    decode = 260.0  # cycles for a warpgroup to decode 128 of K in int4
    byte_decode = 149.0  # added for eight bits
    scale = 1.03  # cycles for a row of a group's sums
    scale_weights = 159.0  # cycles to scale 128 of K's weights instead
    group_wait = 12.5  # cycles for a warpgroup to start and await a group's `wgmma`
    l2_byte = 0.00849  # cycles for a byte of a stage
    stage_wait = 0.483  # latencies until a stage arrives
    first_wait = 0.963  # latencies before the first iteration and after the last
    store = 0.142  # cycles to store an accumulator
    remote = 0.172  # cycles added to send it to another block
    barriers = 693.0  # cycles for a cluster's barrier, and until its parts arrive
    memory = 1.06  # factor on the time of the memory traffic
    memory_overlap = 0.288  # how much of the shorter of arithmetic and memory traffic shows
    launch = 0.0888  # launches
    crowded = 1.23  # launches added where the SMs are full, and the next kernel finds no room


class Narrow:
    """The kernels for quantized weights and eight-bit products. Most count instructions, and none is fitted."""

    integer_decode = 2.2  # instructions for a weight of int4 or int8
    float8_decode = 5.0  # and of float8
    group_scale = 8.0  # instructions for a row's sum over a group
    load_a = 1.5  # instructions to load and widen an element of A
    shared_read = 1.5  # issue slots for a read of shared memory
    widening_copy = 16.0  # instructions to bring an element to shared memory
    promotion = 0.2  # share added to `wgmma`'s time for adding up blocks of K, with one consumer warpgroup
    unpack_traffic = 2.0  # bytes of memory traffic for each byte that is unpacked
    unpack_flops = 24.0  # the arithmetic that unpacking an element is worth


class Naive:
    """Round figures, not fitted."""

    launch = 3e-6  # seconds
    latency = 5e-8  # seconds for each K
    per_element = 8  # multiply-adds' worth of indexing
    slowdown = 20  # factor on the time at the device's peak


class Xe:
    """GEMM's `subgroup` and `xmx`. These are guesses from Arc's data sheets: none was measured."""

    l1_bytes_per_cycle = 8  # for one vector engine
    gather = 4  # factor on the L1 traffic of a column-major B
    block_read = 4  # cycles
    scalar_read = 30  # cycles for each K of a matrix too narrow for block reads
    loop = 10  # cycles in an iteration
    waste = 1.1  # factor on an iteration
    spills = 0.3  # added to that with spills
    packing_bytes = 5.0  # of memory traffic for each element that `xmx` packs


class Cpu:
    """GEMM's CPU variants. Set from trials on x86-64 CPUs with AVX-512. Those timings are lost."""

    launch = 1e-5  # seconds
    tile_start = 100  # cycles
    microkernel_start = 10  # cycles
    fma_latency = 4  # cycles
    load_stall = 0.125  # share of the loads' cycles that multiply-adds do not hide
    overlap = 0.25  # share of the shorter of arithmetic and memory traffic that shows
    bytes_per_cycle = 8  # from beyond a core's own caches
    reduce_traffic = 3.0  # bytes moved for each byte of `partials`
    row_store = 12  # cycles for a row of `cpu`'s microkernel
    copy_row = 8  # cycles for a row that `cpu_direct` stores from local memory
    vector_store = 2  # cycles for one store to C
    vector_copy = 2  # cycles to pack a vector
    local_row = 2  # cycles for a row of accumulators in local memory
    local_vector = 1.5  # cycles for a vector of them
    lane_sum = 2  # cycles to add the lanes of a vector
    pack = 1.2  # factor on reading B while packing it
    transposing_pack = 1.5  # the same for a K-major B
    strided_read = 3  # factor on reading a column-major A
    stream_read = 1.1  # factor on reading an operand in place
    broadcast_read = 1.3  # the same for an A that is read one element at a time
    prefetch_gain = 0.1  # taken off `stream_read` by software prefetch
    whole_rows = 0.9  # factor on reading under split-K, whose streams are longer
    streams = 32  # at once, which double the time to read
    prefetched_streams = 128  # the same with software prefetch
    few_streams = 0.5  # share added when a single row of A is streamed
    stream_restart = 256  # elements' worth of stall when a stream starts again


class Stockham:
    """Fitted to FFT trials on an H100. Those timings are lost, so a refit needs new ones."""

    launch = 4e-7  # seconds
    per_point = 9.0  # instructions for each point of a butterfly, beside its arithmetic
    per_butterfly = 14.0  # instructions
    convolving = 1.8  # factor on the stage that multiplies by a filter and starts the inverse transform
    last_twiddled = 2.0  # instructions a point added to a last stage that applies twiddles between passes
    last_untwiddled = 5.0  # instructions a point saved by a last stage that applies none
    callback = 10.0  # instructions a point for a load or store callback; counted from the code
    rader_index = 16.0  # instructions to permute a point
    real_bin = 50.0  # instructions to post-process a bin of a real transform
    rader_exchanges = 3.0  # extra trips through shared memory
    bluestein_exchanges = 1.5  # the same
    short_run = 80.0  # bytes; a strided run shorter than a sector gets its length over this of the bandwidth
    run_overhead = 12.0  # bytes lost on each longer run
    run_bonus = 0.05  # share of the bandwidth added for such runs
    least_bandwidth = 0.75  # share that contiguous rows get at worst
    bandwidth = 0.9  # share of the nominal bandwidth that is reached
    cached_end = 0.26  # share of the memory time saved by an input or output that is in L2
    l2_bytes_per_cycle = 48.0  # for one SM
    memory_latency = 1600.0  # cycles until a block's first loads arrive and its last stores have left
    instruction_latency = 2.0  # cycles, for a warp that runs alone
    issue_rate = 0.7  # share of the nominal instruction rate that is reached
    barrier = 30.0  # instructions' worth of waiting between stages
    spills = 64.0  # spilled registers that double the time
    intel_spills = 8.0  # the same on Intel's GPUs, whose compiler first halves the subgroup; a guess
    large_radix = 120.0  # a radix this far above 16 would double the time
    float64 = 0.8  # share of float64's lower arithmetic rate that shows
    padding = 1.03  # factor on a tile's shared memory
    rounds = 0.15  # share added for each doubling of a thread's butterflies
    stage = 0.04  # share added for each stage
    radix = 0.02  # share added for each doubling of the largest radix above 12
    convolution_radix = 0.07  # the same in a pass that convolves
    unusual = 0.01  # share added for each parameter away from its usual value


class Lanes:
    """Set from FFT trials on x86-64 CPUs. Those timings are lost."""

    launch = 1e-5  # seconds
    indexed_copy = 8.0  # cycles a lane, where points are permuted or padded as they are copied
    gathered_copy = 4.0  # cycles a lane, where lanes are not neighbours in memory
    staged_copy = 24.0  # cycles a vector, where a callback works on whole sequences in local memory
    vector_copy = 12.0  # cycles a vector otherwise
    spills = 96.0  # spilled registers that double the time
    l1_miss = 3.0  # cycles a point and stage, once the scratch array outgrows L1
    unusual = 1.05  # factor for a config away from the usual values


class DirectConvolution:
    """Set by hand from a few trials on an H200 and on an AMD EPYC."""

    gpu_launch = 1.5e-6  # seconds
    cpu_launch = 1e-5  # seconds
    gpu_tap = 0.045  # an SM's cycles for a tap of a result, for each four bytes of an element
    cpu_tap = 0.12  # the same for a core
    gpu_edge = 1.0  # share added in a tile that tests each load
    cpu_edge = 12.0  # the same on a CPU, where that leaves no vectors
    start = 8.0  # taps' worth of a thread's setup
    bandwidth = 0.85  # share of the nominal bandwidth that is reached


class Similarity:
    """Set from trials on an H100 and on x86-64 CPUs. Those timings are lost."""

    launch = 1e-5  # seconds
    dense_overlap = 0.36  # the terms that two tiles share grow as their samples to this power
    dense_minimum = 2.6  # issue slots for a term of a pair
    dense_fused_minimum = 2.1  # the same where the addition goes to the multiply-add pipe
    dense_read = 0.5  # issue slots to read a value from shared memory
    dense_copy = 14.0  # issue slots to copy one there
    sparse_word = 6.5  # issue slots for a word of shared memory, the unit of the next five
    sparse_term = 1.1  # for a term of a pair
    sparse_entry = 1.5  # to fetch a sparse entry
    sparse_miss = 3.0  # added for a term that comes from L2
    sparse_copy = 5.0  # to copy a term to shared memory
    sparse_chunk = 20.0  # to start a chunk of terms
    sparse_skew = 1.6  # how much commoner the staged terms are than the others
    spmv_gather = 8.0  # factor on those words, as each term of a single column takes a sector; not timed
    cpu_vector = 1.5  # cycles for a vector of minima
    cpu_entry = 3.0  # cycles to fetch a sparse entry
    cpu_cached_columns = 256.0  # a panel this wide would take twice the time, through cache misses
    walk_pair = 8.0  # instructions for a pair at each step of the walk
    walk_step = 10.0  # instructions to decode the step
    walk_shared_bytes = 256.0  # a thread; this much would halve the speed, through occupancy
