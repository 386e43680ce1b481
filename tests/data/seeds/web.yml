tls_server_config:
  cert: |
    -----BEGIN CERTIFICATE-----
    AAAA
    -----END CERTIFICATE-----
  key: none
  client_auth_type: RequireAndVerifyClientCert
  client_allowed_sans: [a, 10.0.0.1]
  min_version: TLS12
  cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]
  curve_preferences: [X25519]
basic_auth_users:
  a: $2y$05$aaaaaaaaaaaaaaaaaaaaaeaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
http_server_config: {http2: false, headers: {X-Frame-Options: deny}}
rate_limit: {interval: 1s, burst: 2}
