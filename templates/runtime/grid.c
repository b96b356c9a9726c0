/* Works out the grid of a user's kernel. aotgemm/formats/grid.py makes the instructions. */

enum { AOT_GRID_STACK = 512 };

/* The result of an overflow or a division by zero. Only a choice that passes it by gets rid of it. */
#define AOT_NO_NUMBER INT64_MIN

static int64_t aot_grid_apply(aot_grid_operation operation, int64_t a, int64_t b) {
    int64_t result;
    if (a != AOT_NO_NUMBER && operation == (a ? AOT_GRID_OR : AOT_GRID_AND)) return a != 0;
    if (a == AOT_NO_NUMBER || b == AOT_NO_NUMBER) return AOT_NO_NUMBER;
    switch (operation) {
    case AOT_GRID_ADD: return __builtin_add_overflow(a, b, &result) ? AOT_NO_NUMBER : result;
    case AOT_GRID_SUB: return __builtin_sub_overflow(a, b, &result) ? AOT_NO_NUMBER : result;
    case AOT_GRID_MUL: return __builtin_mul_overflow(a, b, &result) ? AOT_NO_NUMBER : result;
    case AOT_GRID_DIV: return b ? a / b : AOT_NO_NUMBER;
    case AOT_GRID_MOD: return b ? a % b : AOT_NO_NUMBER;
    case AOT_GRID_CDIV: return b > 0 && a >= 0 ? a / b + (a % b != 0) : AOT_NO_NUMBER;
    case AOT_GRID_MIN: return a < b ? a : b;
    case AOT_GRID_MAX: return a > b ? a : b;
    case AOT_GRID_SHL:
        return b >= 0 && b < 63 ? aot_grid_apply(AOT_GRID_MUL, a, INT64_C(1) << b) : AOT_NO_NUMBER;
    case AOT_GRID_SHR: return b >= 0 && b < 64 ? a >> b : AOT_NO_NUMBER;
    case AOT_GRID_LT: return a < b;
    case AOT_GRID_LE: return a <= b;
    case AOT_GRID_GT: return a > b;
    case AOT_GRID_GE: return a >= b;
    case AOT_GRID_EQ: return a == b;
    case AOT_GRID_NE: return a != b;
    case AOT_GRID_BIT_AND: return a & b;
    case AOT_GRID_BIT_OR: return a | b;
    case AOT_GRID_BIT_XOR: return a ^ b;
    default: return b != 0; /* an and or an or that `a` did not decide */
    }
}

/* False if an axis is negative, too long or no number. */
static bool aot_find_grid(const aot_variant *variant, const int64_t *integers, unsigned grid[3]) {
    int64_t stack[AOT_GRID_STACK], *top = stack;
    stack[0] = stack[1] = stack[2] = 0;
    for (int i = 0; i < variant->instruction_count; i++) {
        const aot_instruction *each = &variant->instructions[i];
        if (each->operation == AOT_GRID_NUMBER) {
            *top++ = each->value;
        } else if (each->operation == AOT_GRID_PARAMETER) {
            *top++ = integers[each->value];
        } else if (each->operation == AOT_GRID_SELECT) {
            top -= 2;
            if (top[-1] != AOT_NO_NUMBER) top[-1] = top[-1] ? top[0] : top[1];
        } else {
            top--;
            top[-1] = aot_grid_apply(each->operation, top[-1], top[0]);
        }
    }
    for (int axis = 0; axis < 3; axis++) {
        if (stack[axis] < 0 || stack[axis] > (axis ? UINT16_MAX : INT32_MAX)) return false;
        grid[axis] = (unsigned)stack[axis];
    }
    return true;
}
