#include "common/security/credentials.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <memory>

#include "common/os/fd.h"
#include "common/os/files.h"

namespace tenure {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{64} << 10;

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Buffer = std::unique_ptr<BIO, decltype(&BIO_free)>;

Buffer MakeReadBuffer(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

std::string GetBufferText(const Buffer& buffer) {
  char* data = nullptr;
  const auto size = BIO_get_mem_data(buffer.get(), &data);
  return {data, static_cast<std::size_t>(size)};
}

absl::Status MakeOpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  return absl::InternalError(
      absl::StrCat("OpenSSL cannot make credentials: ", reason != nullptr ? reason : "no reason"));
}

absl::StatusOr<Credentials> ToPem(X509* certificate, EVP_PKEY* key) {
  const Buffer certificate_pem(BIO_new(BIO_s_mem()), BIO_free);
  const Buffer key_pem(BIO_new(BIO_s_mem()), BIO_free);
  if (PEM_write_bio_X509(certificate_pem.get(), certificate) != 1 ||
      PEM_write_bio_PrivateKey(key_pem.get(), key, nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return MakeOpenSslError();
  }
  return Credentials{.certificate = GetBufferText(certificate_pem),
                     .private_key = GetBufferText(key_pem)};
}

bool AddExtension(X509* certificate, int kind, const std::string& value) {
  X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str());
  const bool added = extension != nullptr && X509_add_ext(certificate, extension, -1) == 1;
  X509_EXTENSION_free(extension);
  return added;
}

absl::StatusOr<std::string> ReadPrivateFile(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) {
    return absl::NotFoundError(
        absl::StrCat("there is no credentials file at ", path,
                     "; copy the head's to this machine and name it with --credentials"));
  }
  struct stat file_stat{};
  if (!file || fstat(file.get(), &file_stat) != 0) {
    return SystemError("cannot open the credentials file " + path);
  }
  if (!S_ISREG(file_stat.st_mode)) {
    return absl::InvalidArgumentError(path + " is not a file; name the head's credentials file");
  }
  // Group access is allowed, because a Kubernetes fsGroup grants it on purpose.
  if ((file_stat.st_mode & S_IRWXO) != 0) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "the credentials file %s is open to all users (mode %04o); run chmod 600 on it", path,
        file_stat.st_mode & ALLPERMS));
  }
  std::error_code ignored_error;
  TENURE_RETURN_IF_ERROR(CheckFileOwner(path));
  TENURE_RETURN_IF_ERROR(
      CheckFileOwner(std::filesystem::read_symlink(GetProcFdPath(file), ignored_error)));
  std::string text(kMaxFileBytes, '\0');
  const ssize_t size = read(file.get(), text.data(), text.size());
  if (size < 0) return SystemError("cannot read the credentials file " + path);
  text.resize(static_cast<std::size_t>(size));
  return text;
}

// Never replaces an existing file, so that two heads that race load the same credentials.
absl::Status CreatePrivateFile(const std::string& path, const std::string& text) {
  std::string temp_path = path + ".XXXXXX";
  const Fd file(mkostemp(temp_path.data(), O_CLOEXEC));
  if (!file) return SystemError("cannot create the credentials file " + path);
  const absl::Cleanup remove_temp_file = [&temp_path] { unlink(temp_path.c_str()); };
  errno = ENOSPC;  // reported for a short write
  if (write(file.get(), text.data(), text.size()) != std::ssize(text) || fsync(file.get()) != 0 ||
      (link(temp_path.c_str(), path.c_str()) != 0 && errno != EEXIST)) {
    return SystemError("cannot write the credentials file " + path);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Generate() {
  const Key key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const Certificate certificate(X509_new(), X509_free);
  if (!key || !certificate) return MakeOpenSslError();
  X509* const x509 = certificate.get();
  X509_NAME* const name = X509_get_subject_name(x509);
  // The certificate never expires, so that neither clock skew nor uptime can stop a cluster.
  const bool succeeded =
      X509_set_version(x509, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set(X509_get_serialNumber(x509), 1) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(x509), "19700101000000Z") == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(x509), "99991231235959Z") == 1 &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(kServerName), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(x509, name) == 1 && X509_set_pubkey(x509, key.get()) == 1 &&
      AddExtension(x509, NID_subject_alt_name, absl::StrCat("DNS:", kServerName)) &&
      AddExtension(x509, NID_ext_key_usage, "serverAuth,clientAuth") &&
      X509_sign(x509, key.get(), EVP_sha256()) > 0;
  if (!succeeded) return MakeOpenSslError();
  return ToPem(x509, key.get());
}

absl::StatusOr<Credentials> Credentials::Load(const std::string& path) {
  TENURE_ASSIGN_OR_RETURN(text, ReadPrivateFile(path));
  // Without this, OpenSSL would prompt on the terminal for an encrypted key.
  pem_password_cb* const no_password = [](char*, int, int, void*) { return -1; };
  const Certificate certificate(
      PEM_read_bio_X509(MakeReadBuffer(text).get(), nullptr, no_password, nullptr), X509_free);
  const Key key(PEM_read_bio_PrivateKey(MakeReadBuffer(text).get(), nullptr, no_password, nullptr),
                EVP_PKEY_free);
  if (!certificate || !key || X509_check_private_key(certificate.get(), key.get()) != 1 ||
      X509_verify(certificate.get(), key.get()) != 1 ||
      X509_check_host(certificate.get(), kServerName, 0, 0, nullptr) != 1) {
    ERR_clear_error();
    return absl::InvalidArgumentError(
        path + " is damaged, or is not a Tenure credentials file; copy the head's again");
  }
  return ToPem(certificate.get(), key.get());
}

absl::StatusOr<Credentials> Credentials::LoadOrCreate(const std::string& path) {
  if (auto loaded = Load(path); !absl::IsNotFound(loaded.status())) return loaded;
  TENURE_ASSIGN_OR_RETURN(generated, Generate());
  TENURE_RETURN_IF_ERROR(CreatePrivateFile(
      path, absl::StrCat("The credentials of a Tenure cluster. Whoever has this file can run code "
                         "on its nodes.\n",
                         generated.certificate, generated.private_key)));
  return Load(path);
}

}  // namespace tenure
