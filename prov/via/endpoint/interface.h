/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What fi_getinfo needs of the links before any engine object exists: via_interface_choose and
 * via_link_available. The entry points include this, and never the links' own header.
 */
#pragma once

#include "link/link.h"
