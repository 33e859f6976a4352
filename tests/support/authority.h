#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "common/base/text.h"
#include "tests/support/process.h"

namespace gemm::test {

/// A certificate authority that openssl makes for one test.
class Authority {
 public:
  struct Identity {
    std::string cert;
    std::string key;
  };

  Authority() : own_(Make("/CN=test authority", {})) {}

  const std::string& cert() const { return own_.cert; }

  /// `subject` is like "/O=team/CN=alice", and `names` like "DNS:localhost,IP:127.0.0.1".
  Identity Issue(const std::string& subject, const std::string& names = "IP:127.0.0.1") {
    return Make(subject, {"-CA", own_.cert, "-CAkey", own_.key, "-addext",
                          "basicConstraints=CA:FALSE", "-addext", "subjectAltName=" + names});
  }

  /// With a key that no TLS library takes any more.
  Identity IssueWeak() {
    const Identity weak = {folder_ / "weak.crt", folder_ / "weak.key"};
    Run({"req", "-x509", "-newkey", "rsa:512", "-nodes", "-subj", "/CN=weak", "-keyout", weak.key,
         "-out", weak.cert});
    return weak;
  }

  /// A copy of `identity`'s certificate that ran out yesterday.
  std::string Expired(const Identity& identity) {
    Run({"x509", "-in", identity.cert, "-signkey", identity.key, "-days", "-1", "-out",
         folder_ / "expired.crt"});
    return folder_ / "expired.crt";
  }

 private:
  Identity Make(const std::string& subject, std::vector<std::string> words) {
    const std::string stem = folder_ / Cat(++count_);
    words.insert(words.begin(),
                 {"req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                  "-days", "2", "-subj", subject, "-keyout", stem + ".key", "-out", stem + ".crt"});
    Run(std::move(words));
    return {stem + ".crt", stem + ".key"};
  }

  void Run(std::vector<std::string> words) {
    words.insert(words.begin(), "/usr/bin/openssl");
    const Ended ended = Process(folder_, words).Wait();
    EXPECT_EQ(ended.status, 0) << ended.err;
  }

  TemporaryFolder folder_;
  int count_ = 0;
  Identity own_;
};

}  // namespace gemm::test
