// The route's cryptography, all of it libsodium's.
#pragma once

#include <initializer_list>
#include <string_view>

#include "weft/transfer/net/wire.h"

namespace weft::net {

Key key_of_token(std::string_view token);

/// Keyed BLAKE2b. Each purpose must always come with parts of the same sizes.
Key derive(const Key& key, std::string_view purpose, std::initializer_list<Bytes> parts = {});

/// In constant time.
bool same(const Key& a, const Key& b);

Nonce fresh_nonce();

/// SipHash-2-4.
uint64_t seal_of(const Key& key, Bytes bytes);

/// These two are for bytes that begin with the seal of the rest.
void seal(const Key& key, Room bytes);
bool is_sealed(const Key& key, Bytes bytes);

}  // namespace weft::net
