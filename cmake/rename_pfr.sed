# Gives a header of Boost.PFR the paths, namespace and macros of Tenure's copy.
s|<boost/pfr/|<tenure/third_party/pfr/|g
s|namespace boost|namespace tenure_boost|g
s|boost::pfr|tenure_boost::pfr|g
s|BOOST_|TENURE_BOOST_|g
# Boost 1.83 casts const away before it binds the fields, which rejects packed fields and bit-fields.
s|const_cast<std::remove_cv_t<T>&>(val)|val|
s|detail::workaround_cast<T, decltype([a-zA-Z]*)>(\([a-zA-Z]*\))|\1|g
