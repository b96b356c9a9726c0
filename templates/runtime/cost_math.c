/* Arithmetic for the cost model. It calls nothing in libm, so that a program need not link that. */

/* Only for values below 2^31. It divides in 32 bits, which is faster. */
static int64_t aot_ceil_div(int64_t value, int64_t by) {
    return (uint32_t)(value + by - 1) / (uint32_t)by;
}

static float aot_ceil(float value) {
    float whole = (float)(int64_t)value;
    return whole < value ? whole + 1 : whole;
}

static float aot_max(float a, float b) {
    return a > b ? a : b;
}

static float aot_min(float a, float b) {
    return a < b ? a : b;
}

/* With some compiler flags the builtin calls libm, so this names the instruction where it can. */
static float aot_sqrt(float value) {
#if defined __x86_64__
    __asm__("sqrtss %0, %0" : "+x"(value));
#elif defined __aarch64__
    __asm__("fsqrt %s0, %s0" : "+w"(value));
#else
    value = __builtin_sqrtf(value);
#endif
    return value;
}

static float aot_eighth_power(float value) {
    float square = value * value;
    float fourth_power = square * square;
    return fourth_power * fourth_power;
}

/* The time of three things that run at once. That is the time of the slowest, or a little more if
 * another is close to it. The formula is the 8-norm, scaled so that it cannot overflow. */
static float aot_slowest(float a, float b, float c) {
    float longest = aot_max(a, aot_max(b, c));
    float scale = 1 / (longest + 1e-6f);
    float sum =
        aot_eighth_power(a * scale) + aot_eighth_power(b * scale) + aot_eighth_power(c * scale);
    return longest * aot_sqrt(aot_sqrt(aot_sqrt(sum)));
}

/* The same for two things. */
static float aot_slower(float a, float b) {
    return aot_slowest(a, b, 0);
}
