/* The compiler suppresses these warnings inside macros, but the user's macros are already expanded here. */
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wunused-value"
#pragma clang diagnostic ignored "-Wparentheses"
#pragma clang diagnostic ignored "-Wparentheses-equality"
#pragma clang diagnostic ignored "-Wtautological-compare"
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#pragma clang diagnostic ignored "-Wempty-body"
#pragma clang diagnostic ignored "-Wself-assign"
#pragma clang diagnostic ignored "-Wxor-used-as-pow"
/* Wide vectors are passed only to functions that are inlined. */
#pragma clang diagnostic ignored "-Wpsabi"
