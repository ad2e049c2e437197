#pragma once

// Marks what libtenure.so exports. Everything else in it is hidden.
#define TENURE_API __attribute__((visibility("default")))
