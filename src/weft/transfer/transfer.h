// Weft's transfer library: moving large tensors between processes, on one host or many. See docs/transfers.md.
#pragma once

#include "weft/transfer/communicator.h"
#include "weft/transfer/group.h"
#include "weft/transfer/window.h"
