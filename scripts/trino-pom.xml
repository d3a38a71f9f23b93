<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of one module of Trino, which the property `module` names. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>weir</groupId>
  <artifactId>test-trino</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <properties>
    <trino.version>483</trino.version>
  </properties>
  <!-- Without Trino's own list of versions, Maven would pick other releases of its libraries. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>io.trino</groupId>
        <artifactId>trino-root</artifactId>
        <version>${trino.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>io.trino</groupId>
      <artifactId>${module}</artifactId>
      <version>${trino.version}</version>
    </dependency>
  </dependencies>
</project>
