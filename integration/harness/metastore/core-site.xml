<configuration>
  <property>
    <name>fs.s3.impl</name>
    <value>StartMetastore$Folders</value>
  </property>
</configuration>
