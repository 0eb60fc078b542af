services:
  main:
    depends_on:
      web:
        condition: service_healthy
  web:
    image: busybox:1
    command: [sh, -c, "touch /shared/web && mkdir /www && echo 42 >/www/answer && exec httpd -f -p 8000 -h /www"]
    volumes: ["${HOST_ARTIFACTS_PATH}:/shared"]
    healthcheck:
      test: [CMD, wget, -q, -O-, "http://127.0.0.1:8000/answer"]
      interval: 1s
      retries: 60
