ARG BASE=docker.io/library/busybox:1.37
FROM $BASE
COPY index.html /www/
ENTRYPOINT ["httpd", "-f", "-h", "/www"]
