#include "weft/transfer/net/keys.h"

#include <sodium.h>

#include "weft/base/error.h"

namespace weft::net {
namespace {

const unsigned char* unsigned_chars(const void* bytes) { return static_cast<const unsigned char*>(bytes); }

unsigned char* unsigned_chars(void* bytes) { return static_cast<unsigned char*>(bytes); }

void start_sodium() {
  if (sodium_init() < 0) fail("libsodium cannot start");
}

}  // namespace

Key key_of_token(std::string_view token) {
  start_sodium();
  return derive({}, "token", {std::as_bytes(std::span(token))});
}

Key derive(const Key& key, std::string_view purpose, std::initializer_list<Bytes> parts) {
  Key derived;
  crypto_generichash_state state;
  crypto_generichash_init(&state, unsigned_chars(key.data()), key.size(), derived.size());
  const auto add = [&](Bytes part) { crypto_generichash_update(&state, unsigned_chars(part.data()), part.size()); };
  add(bytes_of(static_cast<uint8_t>(purpose.size())));
  add(std::as_bytes(std::span(purpose)));
  for (const Bytes part : parts) add(part);
  crypto_generichash_final(&state, unsigned_chars(derived.data()), derived.size());
  return derived;
}

bool same(const Key& a, const Key& b) { return sodium_memcmp(a.data(), b.data(), a.size()) == 0; }

Nonce fresh_nonce() {
  start_sodium();
  Nonce nonce;
  randombytes_buf(nonce.data(), nonce.size());
  return nonce;
}

uint64_t seal_of(const Key& key, Bytes bytes) {
  uint64_t result = 0;
  static_assert(sizeof result == crypto_shorthash_BYTES && sizeof key >= crypto_shorthash_KEYBYTES);
  crypto_shorthash(unsigned_chars(&result), unsigned_chars(bytes.data()), bytes.size(), unsigned_chars(key.data()));
  return result;
}

void seal(const Key& key, Room bytes) {
  const uint64_t result = seal_of(key, bytes.subspan(sizeof result));
  std::memcpy(bytes.data(), &result, sizeof result);
}

bool is_sealed(const Key& key, Bytes bytes) {
  uint64_t claimed = 0;
  return take(bytes, claimed) && claimed == seal_of(key, bytes);
}

}  // namespace weft::net
