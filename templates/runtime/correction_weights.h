enum { AOT_FEATURES = 53, AOT_NEURONS = 48, AOT_WEIGHT_OF_ONE = 256 };
static const int16_t aot_first_layer[AOT_FEATURES + 1][AOT_NEURONS], aot_second_layer[AOT_NEURONS + 1][AOT_NEURONS], aot_last_layer[AOT_NEURONS];
