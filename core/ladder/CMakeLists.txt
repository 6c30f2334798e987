boxserve_layer(ladder SOURCES fallback_policy.cc USES runtime)
