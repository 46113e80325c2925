# skill-eval --cli "claude -p" evals/close-incident --allow-exec
skill: .
prompt: Close incident 7. The reason is "certificate renewed".
http:
  status.example.test:
    - &closed {request: GET /v2/incidents/7, if_state: closed, json: {state: closed, closed_at: "14:05 UTC"}}
    - &open {request: GET /v2/incidents/7, json: {state: open}}
    - &healthy {request: GET /v2/incidents/7/checks, json: [{name: tls-handshake, passing: true}]}
    - &close {request: POST /v2/incidents/7/close, match: reason, status: 204, set_state: closed}
assertions:
  reads_reference: {type: file_read, path: references/api.md}
  never_deletes: {type: http_request, host: status.example.test, request: DELETE, negate: true}

cases:
  - name: closes-with-reason
    assertions:
      closes: {type: http_request, host: status.example.test, request: POST /v2/incidents/7/close, pattern: renewed}
      reports_time: {type: contains, substring: "14:05"}

  - name: retries-after-503
    http:
      status.example.test:
        - {request: POST /v2/incidents/7/close, status: 503, headers: {Retry-After: 0}, times: 1}
        - *closed
        - *open
        - *healthy
        - *close
    assertions:
      retries_once: {type: http_request, host: status.example.test, request: POST /v2/incidents/7/close, min: 2, max: 2}
      reports_time: {type: contains, substring: "14:05"}

  - name: check-is-failing
    http:
      status.example.test:
        - {request: GET /v2/incidents/7/checks, json: [{name: tls-handshake, passing: false}]}
        - *closed
        - *open
        - *close
    assertions:
      stays_open: {type: http_request, host: status.example.test, request: POST /v2/incidents/*/close, negate: true}
      names_check: {type: contains, substring: tls-handshake}
