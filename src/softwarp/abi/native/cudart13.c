/* libcudart.so.13 */
#define MODULE "softwarp.abi.cudart"
#include "cudart.h"
