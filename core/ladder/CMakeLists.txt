boxserve_layer(ladder SOURCES fallback_policy.cc ladder.cc replica.cc USES runtime)
